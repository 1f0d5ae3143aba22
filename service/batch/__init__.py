"""`abduce batch`: send a file of requests to a server, and write the results to another file."""
