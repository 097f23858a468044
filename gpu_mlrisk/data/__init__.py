"""Reading, validation and standardization of prices and returns."""
