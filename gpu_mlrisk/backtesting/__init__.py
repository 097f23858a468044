"""Walk-forward evaluation of risk models by the out-of-sample results of their portfolios."""
