"""The in-process graph and its request handling, which the HTTP routes and the commands use too."""
