# scale.value sets it. Left out, compare tunes it.
policy: fixed
