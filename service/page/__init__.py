"""The web page at `/`. Its static files contain no graph data: it calls /v1 like any other client."""

from importlib import resources
from pathlib import Path

from fastapi import FastAPI, HTTPException, Response

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Inline scripts and other origins are blocked, so a label would be harmless even if it were parsed as markup.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_page(app: FastAPI) -> None:
    """Register the routes of the page, of the API documentation and of their static files on `app`."""
    static_directory = Path(__file__).with_name("static")
    paths_by_name = {path.name: path for path in static_directory.iterdir() if path.suffix in _MEDIA_TYPES}

    swagger_directory = Path(str(resources.files("fastapi_swagger") / "resources"))
    paths_by_name |= {name: swagger_directory / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")}

    @app.get("/static/{name}", include_in_schema=False)
    def send_file(name: str) -> Response:
        if name not in paths_by_name:
            raise HTTPException(404)
        path = paths_by_name[name]
        return Response(path.read_bytes(), headers=_HEADERS, media_type=_MEDIA_TYPES[path.suffix])

    @app.get("/", include_in_schema=False)
    def send_page() -> Response:
        return send_file("index.html")

    @app.get("/docs", include_in_schema=False)
    def send_docs() -> Response:
        """Replace FastAPI's page, which loads Swagger UI from a CDN and openapi.json by an absolute path."""
        return send_file("docs.html")
