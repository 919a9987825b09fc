"""Real frameworks that forget their compiled code before every fit."""


def _forgetful(backend, forget):
    def prepare(problem, cell):
        return lambda: (forget(), type(backend).prepare(backend, problem, cell)())[1]

    vars(backend)["prepare"] = prepare
    return backend


def in_jax(*args, **kwargs):
    import jax

    from samefit_jax.backend import JaxBackend

    return _forgetful(JaxBackend(*args, **kwargs), jax.clear_caches)


def in_keras(*args, **kwargs):
    from samefit_keras.on_tensorflow import backend

    return _forgetful(backend.KerasBackend(*args, **kwargs), backend._kept.cache_clear)
