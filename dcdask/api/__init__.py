"""What users call. `dcdask` itself exports these names, and loads each when it is first used."""
