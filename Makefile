# `make demo` and `make test` each set up all that they need.

PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
KORNIA := .venv-kornia
MESA := libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0 libgl1
# On a CPU, Zink builds uniforms into programs, and that of Mesa 22.3 then misses their changes.
ZINK := GALLIUM_DRIVER=zink LIBGL_ALWAYS_SOFTWARE=1 ZINK_INLINE_UNIFORMS=0
KERNELS := $(addprefix extraction/test_,pyramid detection orientation description selection given_keypoints) \
	gpu/test_arrays matching/test_matching geometry/test_verify
# OpenGL is hidden, to show that WebGPU needs none.
WEBGPU := env -u DISPLAY -u WAYLAND_DISPLAY SIFTGPU_DEVICE=webgpu __EGL_VENDOR_LIBRARY_FILENAMES=
MACOS := $(filter Darwin,$(shell uname -s))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

# $(call install,WHY,PACKAGES): say why, then install Debian's or Ubuntu's packages, or Homebrew's.
ifdef MACOS
install = { echo "$(1) Installing with Homebrew: $(2)" && brew install $(2); }
else
install = { echo "$(1) Installing with apt-get (elsewhere, install their like): $(2)" \
	&& $(SUDO) apt-get update -qq \
	&& $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends $(2); }
endif

.PHONY: demo test test-colmap test-kornia test-lowest test-webgpu test-zink device screen webgpu
.NOTPARALLEL:

demo: device
	$(BIN)/siftgpu match samples/caliterra_a.jpg samples/caliterra_b.jpg --draw demo.jpg
	@echo "The picture is demo.jpg."

test: .venv/dev-installed device screen webgpu
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(TESTS)

# Our databases in COLMAP's own program. Set COLMAP to try one that you have.
COLMAP ?= .colmap/bin/colmap
test-colmap: .venv/dev-installed device $(COLMAP)
	COLMAP=$(COLMAP) $(BIN)/pytest tests/collection/test_colmap_program.py

.colmap/bin/colmap:
	@command -v micromamba >/dev/null || { echo "Install micromamba, or set COLMAP."; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/.colmap --channel conda-forge 'colmap=3.10=cpu*'

# The recipe for kornia. PyTorch is large, so it has an environment of its own.
test-kornia: $(KORNIA)/installed device
	$(KORNIA)/bin/python -c "import kornia"
	$(KORNIA)/bin/pytest tests/test_docs.py -k kornia

$(KORNIA)/installed: pyproject.toml setup.cfg | $(BIN)/pip
	$(PYTHON) -m venv --clear $(KORNIA)
	$(KORNIA)/bin/pip install --quiet --disable-pip-version-check --editable . pytest torch==2.13.0 kornia==0.10.0
	@touch $@

# The same tests, with each dependency at the lowest version that pyproject.toml allows.
test-lowest: $(LOWEST)/installed device screen webgpu
	$(LOWEST)/bin/pytest --numprocesses 2 --dist loadfile $(TESTS)

# The kernels' tests on a second driver: Zink, over Mesa's software Vulkan.
test-zink: .venv/dev-installed device
	@$(ZINK) $(BIN)/siftgpu devices 2>/dev/null | grep -q zink \
	|| { $(call install,Zink needs a Vulkan driver.,$(MESA) mesa-vulkan-drivers libvulkan1) \
		&& $(ZINK) $(BIN)/siftgpu devices | grep zink; }
	$(ZINK) SIFTGPU_DEVICE=zink $(BIN)/pytest --numprocesses 2 --dist loadfile $(KERNELS:%=tests/%.py)

# The kernels' tests and one whole collection on WebGPU. Without a GPU, that is Mesa's software Vulkan.
test-webgpu: webgpu
	$(WEBGPU) $(BIN)/pytest --numprocesses 2 --dist loadfile $(KERNELS:%=tests/%.py) tests/gpu/test_queue.py \
		tests/collection/test_colmap.py::test_the_mapper_recovers_a_scene_and_more_images_can_follow

ifdef MACOS
device: .venv/installed
	@command -v glslang >/dev/null || $(call install,WebGPU needs a compiler.,glslang)
	@$(BIN)/siftgpu devices

webgpu: .venv/dev-installed device
	@command -v spirv-cross >/dev/null || $(call install,A test needs a second translator.,spirv-cross)

screen:
else
device: .venv/installed
	@SIFTGPU_WEBGPU=0 $(BIN)/siftgpu devices 2>/dev/null \
	|| { $(call install,No OpenGL 4.3 was found.,$(MESA)) && $(BIN)/siftgpu devices; }

webgpu: .venv/dev-installed
	@{ command -v spirv-cross && SIFTGPU_DEVICE=webgpu $(BIN)/siftgpu devices; } >/dev/null 2>&1 \
	|| $(call install,WebGPU's tests need two compilers and a Vulkan driver.,glslang-tools spirv-cross mesa-vulkan-drivers libvulkan1)

screen:
	@{ command -v Xvfb && command -v xdotool; } >/dev/null \
	|| $(call install,The window's tests need a virtual screen.,xvfb xdotool)
endif

$(BIN)/pip:
	@$(PYTHON) -c "import ensurepip" 2>/dev/null \
	|| $(call install,Python cannot make a virtual environment.,python3-venv)
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev-installed: pyproject.toml setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch .venv/installed $@

$(LOWEST)/installed: pyproject.toml setup.cfg | $(BIN)/pip
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^dependencies/,/^dev/p' pyproject.toml | grep -oE '[A-Za-z0-9-]+>=[0-9.]+' \
	| sed 's/>=/==/' >$(LOWEST)/versions.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check \
		--constraint $(LOWEST)/versions.txt --editable ".[dev]"
	@touch $@
