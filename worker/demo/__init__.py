"""`octopacs demo`: the whole service on loopback, from C-STORE to a built-in PACS."""
