"""Traffic that someone else captured. Each recorder's module gives `HttpCall`s."""
