"""The protocol's HTTP routes, and Prometheus metrics, on Starlette and Uvicorn."""
