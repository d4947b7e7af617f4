"""Request bodies in, checked arrays out. Nothing here opens a path or a URL, or unpickles."""
