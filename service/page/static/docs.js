// Starts Swagger UI. The server URL is set here, since only the browser knows the path prefix of a reverse proxy.
const spec = await (await fetch("openapi.json")).json();
spec.servers = [{ url: new URL(".", location).href.replace(/\/$/, "") }];
SwaggerUIBundle({ spec, dom_id: "#docs", deepLinking: true, validatorUrl: null });
