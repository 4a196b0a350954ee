"""A job's spec, its result and its three stages. It knows neither Redis nor the store."""
