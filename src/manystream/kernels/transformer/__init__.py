"""What a transformer does between its matrix products, for inference.

A `memory` holds the keys and values of several sequences of one length, in the backend's own form. Rows of queries
are grouped by sequence: those from bounds[s] to bounds[s + 1] attend to sequence s. `bounds` stays on the host.
"""

NORM_EPSILON = 1e-5
