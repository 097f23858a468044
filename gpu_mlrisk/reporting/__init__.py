"""Tables and HTML pages that describe models, portfolios and backtests."""
