"""Band levels and event tables computed from separated tracks."""
