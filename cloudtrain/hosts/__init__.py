"""Running commands and streaming bytes, on this computer or over SSH."""
