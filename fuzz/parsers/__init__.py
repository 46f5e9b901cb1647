"""One module a parser. `fuzz.guided` says what each provides."""
