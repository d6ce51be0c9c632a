PYTHON ?= python3
BIN = .venv/bin
READY = .venv/ready

.PHONY: demo test lint docs faults fuzz benchmark

demo: $(READY)
	@$(BIN)/python -m harness.demo

test: $(READY)
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m harness.reference

faults: $(READY)
	$(BIN)/python -m harness.faults

fuzz: $(READY)
	$(BIN)/pip install --quiet atheris
	for parser in edit extract milter spamd; do \
		$(BIN)/python -m harness.fuzz $$parser -max_total_time=600 || exit; done

# MAIL_FOLDER names a folder that holds spam/ and ham/. Without it the mail is synthetic.
benchmark: $(READY)
	$(BIN)/python -m benchmarks.speed $(MAIL_FOLDER)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev,postgres]'
	touch $@
