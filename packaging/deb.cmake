# The Debian package: `cpack` in the build directory. deb/finish.cmake adapts the installed tree to Debian's policy.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The nerv developers <nerv@example.org>" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION "nerv trains DNNs, TDNNs, LSTMs and Conformers on CPUs and NVIDIA GPUs, as
hybrid models, CTC recognisers or wake words, and reads Kaldi's and HTK's data.
The package holds the nerv command, the LuaJIT module, the C library that
runs a trained model inside another program, and recipes to start from.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/deb/shlibs ${CMAKE_CURRENT_SOURCE_DIR}/deb/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/deb/finish.cmake)
set(CPACK_NERV_MULTIARCH ${CMAKE_LIBRARY_ARCHITECTURE})

# The dependencies that no library's header shows. finish.cmake adds the others.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "lua-argparse")
set(suggested "espeak-ng, sox, luajit")
if(TARGET nerv-mpi)
  string(APPEND suggested ", mpi-default-bin")
endif()
if(TARGET nerv-cuda)
  get_directory_property(version DIRECTORY ../matrix DEFINITION CUDAToolkit_VERSION)
  string(REGEX MATCH "^([0-9]+)\\.([0-9]+)" version ${version})
  # NVIDIA's name for it, and Debian's.
  string(APPEND suggested ", libcublas-${CMAKE_MATCH_1}-${CMAKE_MATCH_2} | libcublas${CMAKE_MATCH_1}, libnccl2")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS ${suggested})
include(CPack)
