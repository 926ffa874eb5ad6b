# The CUDA plug-in. libnerv opens it on first use, so nothing else links CUDA.
add_library(nerv-cuda MODULE)
file(GLOB sources CONFIGURE_DEPENDS *.cu)
list(FILTER sources EXCLUDE REGEX "/(kernels|hopper).cu")
target_sources(nerv-cuda PRIVATE ${sources})
target_link_libraries(nerv-cuda PRIVATE nerv CUDA::cublas ${CMAKE_DL_LIBS})
# Features round as they do on the host.
set_source_files_properties(filterbank.cu PROPERTIES COMPILE_OPTIONS --fmad=false)

set(targets nerv-cuda)
file(GLOB layers CONFIGURE_DEPENDS layers/*.cu)
foreach(type ${element_types})
  add_library(cuda_${type} OBJECT kernels.cu "$<$<NOT:$<STREQUAL:${type},int>>:${layers}>")
  target_compile_definitions(cuda_${type} PRIVATE NERV_ELEMENT_${type} NERV_KERNELS=nerv_cuda_${type})
  target_link_libraries(nerv-cuda PRIVATE cuda_${type})
  list(APPEND targets cuda_${type})
endforeach()
# The quick forms of exp, tanh and division are still as fine as bf16 and tf32.
target_compile_options(cuda_bf16 PRIVATE --use_fast_math)

if(CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  foreach(target nerv-cuda cuda_float cuda_bf16)
    target_compile_definitions(${target} PRIVATE NERV_HOPPER)
  endforeach()
  foreach(precision float tf32 bf16)
    set(target hopper_${precision})
    string(REPLACE tf32 float type ${precision})
    string(COMPARE EQUAL ${precision} float widened)
    add_library(${target} OBJECT hopper.cu)
    set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES 90a-real)
    target_compile_options(${target} PRIVATE $<$<NOT:${widened}>:--use_fast_math>)
    target_compile_definitions(${target} PRIVATE NERV_ELEMENT_${type} NERV_HOPPER_WIDENED=${widened}
      NERV_HOPPER_PRODUCT=nerv_hopper_product_${precision})
    target_link_libraries(nerv-cuda PRIVATE ${target})
    list(APPEND targets ${target})
  endforeach()
endif()

foreach(target ${targets})
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 17 CUDA_VISIBILITY_PRESET hidden)
  target_compile_options(${target} PRIVATE --extended-lambda -Xfatbin=-compress-all -Xcompiler=-Wall
    $<$<BOOL:${NERV_WERROR}>:-Werror=all-warnings>)
endforeach()
