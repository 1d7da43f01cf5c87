"""The one model interface, its recurrent, n-gram and mixed forms, and loading them."""
