"""The FastAPI application, and the server that runs it."""
