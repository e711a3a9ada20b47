"""The model that leaves the cache: rounded to the input's dtype, and copied to a folder of the user's."""
