"""A loader in the forms that training frameworks take. Each module imports its framework."""
