# SLURM_VERSION or SLURM_INCLUDE_DIR picks the Slurm release. The default is the installed one.
# GLIBC and ARCH build for another system.
PREFIX ?= /usr/local
export PREFIX DESTDIR SYSCONFDIR SLURM_PLUGIN_DIR GLIBC ARCH
export PATH := $(PATH):$(HOME)/.cargo/bin:$(CURDIR)/target/tools
# The job is the user's own text, which make must not expand.
override JOB := $(value JOB)
export JOB

CELLS := 20.11-v1 22.05-v1 22.05-v2 24.11 26.05 26.05-contain
SOAK := 26.05/harm:: 22.05-v1/harm:: 24.11/harm::races,harm::real_programs,harm::run_ 26.05-contain/soak::
GUEST := qemu-system-x86 mmdebstrap e2fsprogs debian-archive-keyring python3-venv
# The fuzzer's runtime, which clippy builds, is C++.
CHECKERS := g++ shellcheck cppcheck valgrind rpm libze-dev libclang-dev man-db jq git chromium
SCENES := cargo test --locked --test cluster -- --ignored
SHORT_SCENES := $(SCENES) --skip soak:: --skip harm:: --skip workflows::
# These fit into `make test`. The others take longer, and fast tests have their variations.
EVERYDAY_SCENES := attribution:: classic:: commands:: faults:: monitor:: outputs:: package:: stop:: \
	alerts::a_bad alerts::a_job_saves alerts::page_cache devices::a_job_hears \
	retry::nothing_of_the_script programs::a_threaded lookup::the_note doctor::a_trial_job peak::who_hears peak::one_peak run::a_kill size::a_job_that_could real_jobs::address_space
comma := ,

.PHONY: build portable install uninstall deb rpm srpm source demo test lint matrix platforms soak recipes bench fuzz

build:
	packaging/build

# The command alone, as one file for each architecture, which a user can copy to their home.
portable:
	packaging/portable

# Under sudo there is often no cargo, and then what was built before is installed.
install: $(if $(shell PATH='$(PATH)' command -v cargo),build)
	packaging/files install

uninstall:
	packaging/files uninstall

deb rpm: build
	packaging/$@

srpm:
	packaging/rpm --source

source:
	packaging/source

demo:
	@tools/need rust $(GUEST)
	@tests/cluster/demo

test:
	@tools/need rust $(GUEST) $(CHECKERS)
	@tools/need promtool
	tools/lint
	tools/check-bindings trixie
	cargo test --locked -- --include-ignored --skip scenes:: --skip platforms::
	$(SCENES) $(subst $() ,$(comma),$(EVERYDAY_SCENES))
	CELL=22.05-v1 $(SCENES) scenes::c # classic and commands

lint:
	@tools/need rust $(CHECKERS)
	tools/lint

matrix:
	@tools/need rust $(GUEST) libclang-dev
	tools/check-bindings bookworm trixie forky
	@for cell in $(CELLS); do CELL=$$cell $(SHORT_SCENES) || failed="$$failed $$cell"; done; \
	test -z "$$failed" || { echo "Failed cells:$$failed"; exit 1; }

platforms:
	@tools/need rust $(GUEST) qemu-user rpm git
	cargo test --locked --test host --test packaging -- --ignored --test-threads=1 platforms::

soak:
	@tools/need rust $(GUEST)
	@for part in $(SOAK); do CELL=$${part%/*} $(SCENES) $${part#*/} || failed="$$failed $$part"; done; \
	test -z "$$failed" || { echo "Failed parts:$$failed"; exit 1; }

recipes:
	@tools/need rust $(GUEST)
	CELL=24.11-programs $(SCENES) workflows::

bench:
	@tools/need rust $(GUEST) ripgrep jq time
	cargo bench --locked --bench hooks --bench explain --bench run --bench steps --bench run_in_a_job --bench submission
	CELL=24.11-programs cargo bench --locked --bench advice --bench sizes

fuzz:
	tools/fuzz
