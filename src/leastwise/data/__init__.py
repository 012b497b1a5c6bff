"""Tables of any kind, as typed blocks of rows."""
