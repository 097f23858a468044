"""Daily builds: point-in-time universes, fit jobs, model histories and asset addition."""
