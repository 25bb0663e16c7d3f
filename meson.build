project(
  'rpcrdma',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 0.61',
  default_options: [
    # Otherwise Meson 1.4 and later turn on libstdc++'s assertions, which slow every call.
    'b_ndebug=true',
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

boost = dependency('boost', version: '>= 1.74', include_type: 'system')
fmt = dependency('fmt', version: '>= 8', include_type: 'system')
ibverbs = dependency('libibverbs')
isal = dependency('libisal')
netlink = dependency('libnl-3.0', include_type: 'system')
rdmacm = dependency('librdmacm')
threads = dependency('threads')

# A project that has this one as a subproject gets the libraries, and whatever else it asks for.
wanted = {'asio': get_option('asio'), 'tirpc': get_option('tirpc')}
foreach name : ['examples', 'ganesha', 'man', 'tools']
  wanted += {name: get_option(name).disable_auto_if(meson.is_subproject())}
endforeach
for_tools = {'required': wanted['tools'], 'include_type': 'system', 'allow_fallback': true}
cli11 = dependency('CLI11', kwargs: for_tools)
json = dependency('nlohmann_json', kwargs: for_tools)
ntirpc = dependency('libntirpc', required: wanted['ganesha'], include_type: 'system')
systemd = dependency('libsystemd', required: wanted['tools'])
tirpc = dependency('libtirpc', required: wanted['tirpc'], include_type: 'system')
xxhash = dependency('libxxhash', required: false, include_type: 'system')
rpcgen_program = find_program('rpcgen', required: wanted['examples'])
scdoc = find_program('scdoc', required: wanted['man'], native: true)

# A part that lacks something is left out with a message, or fails the build if it was asked for.
has_asio = boost.version().version_compare('>= 1.81')
ntirpc_fits = ntirpc.found() and ntirpc.version().version_compare('>= 4')
ntirpc_fits = ntirpc_fits and meson.get_compiler('c').compiles(
  files('plugins/ganesha/layout.c'),
  args: ['-std=gnu11', '-D_GNU_SOURCE', '-DLAYOUT_NAME=layout'],
  include_directories: include_directories('plugins', 'plugins/ganesha/ntirpc-config'),
  dependencies: ntirpc,
  name: 'the Ganesha module against this libntirpc',
)
built = {}
foreach name, needs : {
  'asio': {'Boost 1.81': has_asio},
  'examples': {'libtirpc': tirpc.found(), 'rpcgen': rpcgen_program.found()},
  'ganesha': {'libntirpc 4 or later, with headers that compile': ntirpc_fits, 'xxHash': xxhash.found()},
  'man': {'scdoc': scdoc.found()},
  'tirpc': {'libtirpc': tirpc.found()},
  'tools': {
    'Boost 1.81 for rdma_rpcping (or -Dasio=disabled)': (
      has_asio or wanted['asio'].disabled() or wanted['tools'].auto()
    ),
    'CLI11': cli11.found(),
    'libsystemd': systemd.found(),
    'nlohmann-json': json.found(),
    'xxHash': xxhash.found(),
  },
}
  missing = []
  foreach what, is_there : needs
    missing += is_there ? [] : what
  endforeach
  why = 'it needs ' + ', '.join(missing)
  built += {name: wanted[name].require(missing == [], error_message: why).allowed()}
  if wanted[name].auto() and not built[name]
    message(f'Leaving out "@name@": @why@')
  endif
endforeach
summary(built, bool_yn: true, section: 'Optional parts')

pkgconfig = import('pkgconfig')
public_headers = include_directories('include')
install_subdir(
  'include/rpcrdma',
  install_dir: get_option('includedir'),
  exclude_files: built['tirpc'] ? [] : ['tirpc.h', 'typed.hpp', 'detail/xdr.hpp'],
)

# The way back to the prefix from each of these.
up_from = {}
foreach name : ['bindir', 'datadir']
  steps = []
  foreach folder : get_option(name).split('/')
    steps += '..'
  endforeach
  up_from += {name: '/'.join(steps)}
endforeach

# So that what is installed finds its libraries under a prefix that the loader does not search.
library_rpath = ''
program_rpath = ''
if get_option('prefix') != '/usr'
  library_rpath = '$ORIGIN'
  program_rpath = '$ORIGIN' / up_from['bindir'] / get_option('libdir')
endif

# As one translation unit, a target builds in a third of the time, and the core's fast path is
# inlined across its files. With -Doptimization=g, a change compiles only its own file.
one_unit = get_option('optimization') == 'g' ? [] : ['unity=on', 'unity_size=100']

subdir('lib')
subdir('plugins')
subdir('tools')
subdir('cmake')

if built['man']
  subdir('docs/man')
endif
if built['examples']
  rpcgen = {
    'command': [find_program('tools/rpcgen-stubs'), '@INPUT@', '@OUTDIR@'],
    'output': ['@BASENAME@.h', '@BASENAME@_xdr.c', '@BASENAME@_clnt.c', '@BASENAME@_svc.c'],
  }
  generated_code = {'dependencies': tirpc, 'override_options': ['warning_level=0']}
  subdir('docs/examples')
endif
if get_option('tests')
  foreach name, is_built : built
    assert(is_built or name == 'man', f'the tests need the feature "@name@", which is left out; see above')
  endforeach
  subdir('test')
endif
