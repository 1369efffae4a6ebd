# A detector in small, whose kernels take their scratch as those of generated projects do.
# With -DSTATIC_SCRATCH they keep it in static buffers, as up to v0.16.

CXXFLAGS := -Iinclude -O1 -std=c++14 -Wall -Werror -Wno-unknown-pragmas -fPIC
SRC := src/network.cpp src/conv.cpp src/product.cpp src/quantizer.cpp src/elementwise.cpp src/subsample.cpp

ifeq ($(ARCH), x86_avx)
CXXFLAGS += -DUSE_AVX -fopenmp
endif
ifeq ($(ARCH), arm)
CXX := arm-linux-gnueabihf-g++
CXXFLAGS += -DUSE_NEON -fopenmp
endif
ifeq ($(ARCH), aarch64)
CXX := aarch64-linux-gnu-g++
CXXFLAGS += -DUSE_NEON -fopenmp
endif

OBJ := $(SRC:.cpp=.o)

.PHONY: build
build: $(if $(filter dynamic, $(TYPE)),libdlk_$(ARCH).so,lm_$(ARCH).elf)

lm_$(ARCH).elf: $(OBJ) mains/main.o
	$(CXX) $^ -o $@ $(CXXFLAGS) -pthread

libdlk_$(ARCH).so: $(OBJ)
	$(CXX) $^ -o $@ $(CXXFLAGS) -shared

%.o: %.cpp
	$(CXX) -c $< -o $@ $(CXXFLAGS)
