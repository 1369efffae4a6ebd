# make build ARCH={x86, x86_avx, arm, aarch64} TYPE={executable, static, dynamic}

CXXFLAGS := -I./include -O3 -std=c++14 -g -Wall -Wextra -MMD -MP
SRC := mains/main.cpp src/network.cpp src/inputs/weights.cpp src/func/float_layers.cpp src/func/binary_layers.cpp

ifeq ($(ARCH), x86)
CXX := g++
SRC += src/func/generic/kernels.cpp
endif
ifeq ($(ARCH), x86_avx)
CXX := g++
CXXFLAGS += -mavx2 -mfma -DUSE_AVX -fopenmp
SRC += src/func/x86_avx/kernels.cpp
endif
ifeq ($(ARCH), arm)
CXX := arm-linux-gnueabihf-g++
CXXFLAGS += -mcpu=cortex-a9 -mfpu=neon -mthumb -DUSE_NEON -fopenmp
SRC += src/func/arm_neon/kernels.cpp
endif
ifeq ($(ARCH), aarch64)
CXX := aarch64-linux-gnu-g++
CXXFLAGS += -DUSE_NEON -fopenmp
SRC += src/func/arm_neon/kernels.cpp
endif

NAME := lm_$(ARCH).elf
ifneq ($(filter static dynamic, $(TYPE)),)
CXXFLAGS += -fPIC
SRC := $(filter-out mains/main.cpp, $(SRC))
NAME := libdlk_$(ARCH).$(if $(filter static, $(TYPE)),a,so)
endif

OBJ := $(SRC:.cpp=.o)

.PHONY: build clean
build: $(NAME)

lm_$(ARCH).elf: $(OBJ)
	$(CXX) $(OBJ) -o $@ $(CXXFLAGS) $(LDFLAGS) -pthread

libdlk_$(ARCH).so: $(OBJ)
	$(CXX) $(OBJ) -o $@ $(CXXFLAGS) -shared -pthread

libdlk_$(ARCH).a: $(OBJ)
	$(AR) -rcs $@ $(OBJ)

%.o: %.cpp
	$(CXX) -c $< -o $@ $(CXXFLAGS)

clean:
	rm -f *.elf *.a *.so mains/*.[od] src/*.[od] src/*/*.[od] src/*/*/*.[od]

-include $(OBJ:.o=.d)
