# shellcheck shell=bash disable=SC2154
# The wheel that `scripts/test --python` has built, on rxe.
guest() {
  local made=$lab/../build-python
  add_device rxe
  "$(<"$made/interpreter")" -m zipfile --extract "$made"/*.whl /run/site
  check "the wheel uses verbs" env PYTHONPATH=/run/site \
    "$(<"$made/interpreter")" -B "$lab/../python/tests/on_verbs.py" "verbs://$guest_ip:0"
}
