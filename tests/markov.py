"""Small hidden Markov models of every kind."""

import numpy as np

from manystream import hmm

KINDS = ["categorical", "poisson", "multinomial"]
KINDS += [f"{name} {shape}" for name in ("gaussian", "mixture") for shape in ("diag", "full", "tied", "spherical")]
LEARNT = ("startprob_", "transmat_", "emissionprob_", "lambdas_", "means_", "weights_", "covars_", "_covars_")


def example(kind, seed=0, states=3, disturbed=False, features=4):
    random = np.random.default_rng(seed)
    family, *shape = kind.split()
    wobble = np.random.default_rng(99).uniform(0.7, 1.3, 100) if disturbed else np.ones(100)

    def probabilities(*size):
        weights = random.dirichlet(np.full(size[-1], 2), size[:-1]) * wobble[: size[-1]]
        return weights / weights.sum(axis=-1, keepdims=True)

    if shape:
        lead = (states,) if family == "gaussian" else (states, 2)
        model = hmm.GaussianHMM(states, *shape) if family == "gaussian" else hmm.GMMHMM(*lead, covariance_type=shape[0])
        model.means_ = random.normal(0, 1.5, (*lead, features)) * wobble[:features]
        roots = random.normal(0, 0.4, (*lead[: len(lead) - (shape == ["tied"])], features, features))
        matrices = roots @ roots.mT + 0.5 * np.eye(features)
        model.covars_ = {"diag": matrices.diagonal(0, -1, -2), "spherical": matrices[..., 0, 0]}.get(shape[0], matrices)
        if family == "mixture":
            model.weights_ = probabilities(*lead)
    elif family == "poisson":
        model = hmm.PoissonHMM(states)
        model.lambdas_ = random.uniform(0.5, 8, (states, features)) * wobble[:features]
    else:
        model = hmm.CategoricalHMM(states) if family == "categorical" else hmm.MultinomialHMM(states, 9)
        model.emissionprob_ = probabilities(states, 7)
    model.startprob_ = probabilities(states)
    model.transmat_ = 0.6 * np.eye(states) + 0.4 * probabilities(states, states)
    return model.set_params(init_params="", device="cpu")


def copied(model, module, **arguments):
    """Return the same model, in the class of that name in `module`."""
    model_class = getattr(module, type(model).__name__)
    copy = model_class(**{name: getattr(model, name) for name in model_class._get_param_names()} | arguments)
    vars(copy).update({name: np.copy(value) for name, value in vars(model).items() if name in LEARNT})
    return copy


VARIATIONAL = ["categorical", "gaussian diag", "gaussian full", "gaussian tied", "gaussian spherical"]


def variational(kind, module=hmm.vhmm, **arguments):
    """Return a variational model of `module`, with posteriors near the example of that kind, and uneven priors."""
    near = example(kind, 1, disturbed=True)
    _, *shape = kind.split()
    arguments = {"init_params": "", "tol": -np.inf, "n_iter": 8} | arguments
    if shape:
        model = module.VariationalGaussianHMM(3, *shape, **arguments)
        model.means_prior_, model.means_posterior_ = np.arange(12.0).reshape(3, 4) / 20, near.means_
        model.beta_prior_, model.beta_posterior_ = np.array([0.5, 1, 2]), np.array([20.0, 30, 40])
        is_tied = shape == ["tied"]
        model.dof_prior_ = 4.5 if is_tied else np.array([4, 5, 6.5])
        model.dof_posterior_ = 30.0 if is_tied else np.array([25.0, 30, 35])
        model.scale_prior_, model.scale_posterior_ = 0.3 * example(kind, 2)._covars_, 30 * near._covars_
    else:
        model = module.VariationalCategoricalHMM(3, **arguments)
        model.emissionprob_prior_ = 5 * example(kind, 2).emissionprob_
        model.emissionprob_posterior_ = 50 * near.emissionprob_
    model.startprob_prior_, model.startprob_posterior_ = np.array([0.3, 1, 2]), 7 * near.startprob_
    model.transmat_prior_, model.transmat_posterior_ = 0.5 + np.eye(3), 50 * near.transmat_
    return model
