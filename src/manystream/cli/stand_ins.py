"""Commands that stand in for other programs. They pass all their arguments to `compat`, which parses them."""

import typer

from manystream.cli.shared import reporting_interruption


def rnnlm(context: typer.Context) -> None:
    """Train and score language models with rnnlm's flags and output."""
    from manystream.compat import rnnlm

    with reporting_interruption():
        rnnlm.main(context.args)


def lmplz(context: typer.Context) -> None:
    """Estimate an n-gram model with the flags of KenLM's lmplz."""
    from manystream.compat import lmplz

    lmplz.main(context.args)


def crf_learn(context: typer.Context) -> None:
    """Train a CRF with CRF++'s flags, output and model file."""
    from manystream.compat import crfpp

    with reporting_interruption():
        crfpp.learn(context.args)


def crf_test(context: typer.Context) -> None:
    """Tag sequences with CRF++'s flags and output."""
    from manystream.compat import crfpp

    crfpp.test(context.args)


def svm_train(context: typer.Context) -> None:
    """Train an SVM with LIBSVM's flags, output and model file."""
    from manystream.compat import libsvm

    libsvm.train(context.args)


def svm_predict(context: typer.Context) -> None:
    """Classify samples with LIBSVM's flags and output."""
    from manystream.compat import libsvm

    libsvm.predict(context.args)


COMMANDS = {
    "lmplz": lmplz,
    "rnnlm": rnnlm,
    "crf_learn": crf_learn,
    "crf_test": crf_test,
    "svm-train": svm_train,
    "svm-predict": svm_predict,
}
