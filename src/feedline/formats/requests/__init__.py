"""The JSON bodies of prediction requests, as TF Serving and Vertex AI take them."""
