"""Finding, splitting and summarising labelled scenes."""
