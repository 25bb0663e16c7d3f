project(
  'rpcrdma',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 1.0.0',
  default_options: [
    'buildtype=debugoptimized',
    'c_std=gnu11',
    'cpp_std=c++20',
    'warning_level=3',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  cpp.get_supported_arguments(
    '-Wcast-qual',
    '-Wconversion',
    '-Wno-sign-conversion',
    '-Wformat=2',
    '-Wimplicit-fallthrough',
    '-Wnon-virtual-dtor',
    '-Wold-style-cast',
    '-Woverloaded-virtual',
    '-Wshadow',
    '-Wundef',
  ),
  language: 'cpp',
)

boost = dependency('boost', version: '>= 1.81', include_type: 'system')
cli11 = dependency('CLI11', include_type: 'system')
fmt = dependency('fmt', version: '>= 9', include_type: 'system')
ibverbs = dependency('libibverbs')
isal = dependency('libisal')
json = dependency('nlohmann_json', include_type: 'system')
rdmacm = dependency('librdmacm')
threads = dependency('threads')
tirpc = dependency('libtirpc', include_type: 'system')

pkgconfig = import('pkgconfig')
public_headers = include_directories('include')
install_subdir('include/rpcrdma', install_dir: get_option('includedir'))

subdir('lib')
subdir('plugins')
subdir('tools')

if get_option('examples') or get_option('tests')
  find_program('rpcgen')
  rpcgen = {
    'command': [find_program('tools/rpcgen-stubs'), '@INPUT@', '@OUTDIR@'],
    'output': ['@BASENAME@.h', '@BASENAME@_xdr.c', '@BASENAME@_clnt.c', '@BASENAME@_svc.c'],
  }
  generated_code = {'dependencies': tirpc, 'override_options': ['warning_level=0']}
  subdir('docs/examples')
endif
if get_option('tests')
  subdir('test')
endif
