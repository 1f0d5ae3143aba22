"""Reading, writing and downloading files of facts. Ambiguous input is reported, never guessed."""
