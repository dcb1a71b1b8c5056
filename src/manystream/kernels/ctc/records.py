"""The search's records. A field named for an array holds its address. Scores and losses are in nats."""

from manystream.kernels.native.records import layout, reader_of

KEPT_LETTERS = 48  # of a word, for the models outside the kernel
_LETTERS = "letters", f"S{KEPT_LETTERS}"

SEARCH = layout(
    int64=" ".join([
        "width blank symbols bounds",  # label i spells symbols[bounds[i] : bounds[i + 1]]
        "table unknown_id end_id",  # the n-gram model, or 0
        "lexicon_symbols lexicon_children lexicon_codes lexicon_losses",
        "hot_symbols hot_children hot_fails hot_rewards hot_credits hot_start",
        "beam most_labels slots",  # hypotheses kept, labels tried in a frame, and the size of the hash table
        "most_words",  # that one label can end
        "history_bits",  # 63 over the number of last words that tell hypotheses apart, or 0 for all of them
        "crowd",  # hypotheses that those words do not tell apart compete only if there are more than this
    ]),
    float64=" ".join([
        "margin label_floor",  # how far below the best a hypothesis may be, and the lowest score of a label
        "slack",  # what a label is assumed to add at most, apart from its own score
        "scale word_bonus hot_bonus",
        "unknown_loss letter_loss",  # the model's loss for a word outside it, beyond <unk>'s, and for each letter
        "unknown_guess",  # <unk>'s loss with no context
        "unknown_penalty letter_penalty guess_penalty",  # what the search adds: the last one only until the word ends
    ]),
)  # fmt: skip

STREAM = layout(
    int64=" ".join([
        "frames frame_count first_frame done",  # a chunk of scores, its place in the stream, and the frames read
        "hypotheses count",
        "traces trace_count trace_room",
        "words contexts word_count word_room",
    ]),
    float64="gap",  # from the best score to the worst that was kept, if the beam was full
)  # fmt: skip

HYPOTHESIS = layout(
    _LETTERS,  # of the unfinished word
    float64=" ".join([
        "blank voiced total",  # the alignments that end in a blank, in the last label, and both
        "guess earned",  # for the unfinished word and phrase; by finished hot phrases
        "bonus",  # all that is added to `total`
    ]),
    int64="text_hash word_hash",
    int32=" ".join([
        "label length node hot_node",  # the last label; the unfinished word's length and its places in the tries
        "word ended",  # the last finished word; the unfinished one as it would be finished, once that is known
        "trace is_new",  # a new label is not in the trace yet
    ]),
)  # fmt: skip

WORD = layout(
    _LETTERS,
    float64="loss score correction",  # of the text so far. The correction comes from the models outside the kernel
    int64="recent",  # a hash of the last few words
    int32="parent length reading",  # the outer models' state after this word, or −1 until they have read it
)

TRACE = layout(int32="parent label first last")  # a label and its frames

search_at, stream_at, hypothesis_at, word_at, trace_at = map(reader_of, (SEARCH, STREAM, HYPOTHESIS, WORD, TRACE))
