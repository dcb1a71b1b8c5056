"""Group words that have similar neighbours, by the exchange algorithm. It runs once for a model, always on the host.

`exchange(text, classes, class_count, size_penalty, sweeps)` moves each word in turn to the class that gives a class
bigram model of the text the highest log likelihood, and goes through the words `sweeps` times.

- `text` holds int32 word ids, and is read as a circle.
- `classes` holds each word's class as int32, and is changed in place. Word 0 keeps class 0 to itself, and no class is
  emptied.
- Each token is penalised `size_penalty` nats for every word in its class.
"""
