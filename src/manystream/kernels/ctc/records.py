"""The records of the CTC search, as structured dtypes. Scores and losses are in nats.

An *outer* model is one that runs in Python, outside the kernel. `decoding.ctc_setup` says which models do.
"""

import numpy as np

from manystream.kernels.native.records import reader_of

KEPT_LETTERS = 48  # bytes of a word that are kept for the outer models
UNREAD = -1  # in place of a word's reading: the outer models have not read it
BEING_READ = -2  # the word has been listed for them, and their answer is still to come

_ADDRESS = np.int64  # of an array or of another record
_LETTERS = ("letters", f"S{KEPT_LETTERS}")  # must be a record's first field, where `bytes_of` finds it

# What stays the same throughout a search.
SEARCH = np.dtype(
    [
        ("label_count", np.int64),
        ("blank", np.int64),
        ("symbols", _ADDRESS),  # label i spells symbols[bounds[i] : bounds[i + 1]]
        ("bounds", _ADDRESS),
        ("table", _ADDRESS),  # the n-gram model, or 0
        ("unknown_id", np.int64),  # −1 for a closed vocabulary
        ("end_id", np.int64),  # −1 if the end of the sentence is not scored
        # The arrays of a `LexiconTrie`.
        ("lexicon_symbols", _ADDRESS),
        ("lexicon_children", _ADDRESS),
        ("lexicon_codes", _ADDRESS),
        ("lexicon_losses", _ADDRESS),
        # The arrays of an `Automaton`, and its node at the start of a text.
        ("hot_symbols", _ADDRESS),
        ("hot_children", _ADDRESS),
        ("hot_fails", _ADDRESS),
        ("hot_rewards", _ADDRESS),
        ("hot_credits", _ADDRESS),
        ("hot_start", np.int64),
        # Pruning.
        ("beam", np.int64),  # hypotheses kept
        ("max_labels", np.int64),  # tried in one frame
        ("slot_count", np.int64),  # of the candidates' hash table; a power of 2
        ("max_words_per_label", np.int64),  # that one label can end
        ("history_bits", np.int64),  # 63 over the number of last words that tell hypotheses apart; 0 for all words
        ("recombine_above", np.int64),  # hypotheses are recombined only when there are more than this
        ("margin", np.float64),  # how far below the best a hypothesis may be
        ("label_floor", np.float64),  # the lowest score of a label that is tried
        ("max_label_bonus", np.float64),  # the most that one label is assumed to add to a hypothesis's bonus
        # Weights.
        ("lm_scale", np.float64),
        ("word_bonus", np.float64),
        ("hot_bonus", np.float64),
        # The cost of a word that the model lacks. Losses are multiplied by `lm_scale`, and penalties are not.
        ("unknown_loss", np.float64),  # on top of the loss of <unk>
        ("letter_loss", np.float64),  # for each letter
        ("unknown_guess", np.float64),  # the unigram loss of <unk>, which is charged until the word ends
        ("unknown_penalty", np.float64),
        ("letter_penalty", np.float64),  # for each letter
        ("guess_penalty", np.float64),  # for each letter, and only until the word ends
    ],
    align=True,
)

# One utterance on its way through the search.
STREAM = np.dtype(
    [
        ("frames", _ADDRESS),  # the current chunk of log probabilities, [frame_count, labels]
        ("frame_count", np.int64),
        ("first_frame", np.int64),  # where the chunk starts in the utterance
        ("frames_done", np.int64),  # of the chunk
        ("hypotheses", _ADDRESS),
        ("hypothesis_count", np.int64),
        ("traces", _ADDRESS),
        ("trace_count", np.int64),
        ("trace_capacity", np.int64),
        ("words", _ADDRESS),
        ("contexts", _ADDRESS),  # a row for each word, with the n-gram model's context after it
        ("word_count", np.int64),
        ("word_capacity", np.int64),
        ("gap", np.float64),  # from the last frame's best score to the lowest that it would keep
    ],
    align=True,
)

HYPOTHESIS = np.dtype(
    [
        _LETTERS,  # of the unfinished word
        ("blank", np.float64),  # the log probability of the alignments that end in a blank
        ("non_blank", np.float64),  # of those that end in the last label
        ("total", np.float64),  # of both
        ("guess", np.float64),  # the score for the unfinished word and the unfinished hot phrase
        ("hot_reward", np.float64),  # earned by finished hot phrases
        ("bonus", np.float64),  # everything that is added to `total` to rank the hypothesis
        ("text_hash", np.int64),
        ("word_hash", np.int64),  # of the unfinished word
        ("label", np.int32),  # the last one that is not a blank
        ("length", np.int32),  # of the unfinished word, in bytes
        ("node", np.int32),  # in the lexicon; −1 once no word of the model begins so
        ("hot_node", np.int32),
        ("word", np.int32),  # the index of the last finished word
        ("word_if_ended", np.int32),  # the index that the unfinished word has if it ends here; −1 until it is made
        ("trace", np.int32),
        ("needs_trace", np.int32),  # whether `label` is still missing from the trace
    ],
    align=True,
)

# A finished word. Its scores are those of the whole text up to it.
WORD = np.dtype(
    [
        _LETTERS,
        ("loss", np.float64),
        ("score", np.float64),
        ("correction", np.float64),  # what the outer models add to `score`
        ("history_hash", np.int64),  # of the last few words
        ("parent", np.int32),  # the index of the word before
        ("length", np.int32),
        ("reading", np.int32),  # the index of the outer models' state after this word, or UNREAD
    ],
    align=True,
)

# A label in a hypothesis's path, with its frames and the index of the trace before it.
TRACE = np.dtype(
    [("parent", np.int32), ("label", np.int32), ("first_frame", np.int32), ("last_frame", np.int32)], align=True
)

search_at = reader_of(SEARCH)
stream_at = reader_of(STREAM)
hypothesis_at = reader_of(HYPOTHESIS)
word_at = reader_of(WORD)
trace_at = reader_of(TRACE)
