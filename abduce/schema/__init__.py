"""The request and reply models, and the parser of the text syntax. They need only pydantic."""
