"""How the networks are trained. Nothing that answers a query imports this package."""
