"""The measure step: from a round's updates to small arrays. It reads bytes, and knows no policy."""
