"""The table of API operations, and the HTTP clients. They need only httpx and pydantic."""
