"""The HTTP routes, one module for each subject. `docs/reference/studio-http.md` describes them."""
