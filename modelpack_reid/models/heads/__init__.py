"""The heads that turn backbone features into embeddings, class logits and boxes. Their outputs are float32."""
