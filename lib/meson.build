internal_headers = include_directories('.')

# Plugins and tools link this much themselves; all else reaches them through the public API.
base_library = static_library(
  'rpcrdma-base',
  'base/address.cpp',
  'base/error.cpp',
  'base/log.cpp',
  'base/lookup.cpp',
  'base/options.cpp',
  'base/text.cpp',
  include_directories: [public_headers, internal_headers],
  dependencies: [fmt, threads],
  override_options: one_unit,
  gnu_symbol_visibility: 'inlineshidden',
)
base = declare_dependency(
  link_with: base_library,
  include_directories: [public_headers, internal_headers],
  dependencies: [boost, fmt],
)

core_dependencies = [base, ibverbs, isal, netlink, rdmacm]
core_library = static_library(
  'rpcrdma-core',
  'binding/bound.cpp',
  'binding/catalog.cpp',
  'binding/nfs2.cpp',
  'binding/nfs3.cpp',
  'binding/nfs4.cpp',
  'binding/nfs4_attributes.cpp',
  'binding/nfsacl.cpp',
  'binding/walker.cpp',
  'capi/connection_handle.cpp',
  'capi/error_category.cpp',
  'capi/listener_handle.cpp',
  'capi/table.cpp',
  'fabric/iwarp/mpa.cpp',
  'fabric/iwarp/placer.cpp',
  'fabric/iwarp/receiver.cpp',
  'fabric/iwarp/sockets.cpp',
  'fabric/iwarp/stag_table.cpp',
  'fabric/iwarp/stream.cpp',
  'fabric/iwarp/terminate.cpp',
  'fabric/iwarp/transmitter.cpp',
  'fabric/verbs/completion_queues.cpp',
  'fabric/verbs/connection_manager.cpp',
  'fabric/verbs/device_endpoint.cpp',
  'fabric/verbs/device_file.cpp',
  'fabric/verbs/devices.cpp',
  'fabric/verbs/fork_lock.cpp',
  'fabric/verbs/loop_device.cpp',
  'fabric/verbs/loop_devices.cpp',
  'fabric/verbs/memory.cpp',
  'fabric/verbs/queues.cpp',
  'fabric/verbs/siw_socket.cpp',
  'loop/event_loop.cpp',
  'loop/spinner.cpp',
  'memory/bounce.cpp',
  'memory/budget.cpp',
  'memory/buffer_pool.cpp',
  'memory/bulk_pool.cpp',
  'memory/exposure.cpp',
  'memory/huge_pages.cpp',
  'memory/memlock.cpp',
  'memory/quota.cpp',
  'memory/receive_queue.cpp',
  'memory/registrar.cpp',
  'memory/send_queue.cpp',
  'memory/wait_queue.cpp',
  'platform/linux_platform.cpp',
  'platform/listener_plan.cpp',
  'platform/listener_set.cpp',
  'platform/locked_memory.cpp',
  'platform/network_monitor.cpp',
  'platform/network_state.cpp',
  'protocol/call_chunks.cpp',
  'protocol/call_plan.cpp',
  'protocol/call_queue.cpp',
  'protocol/connection.cpp',
  'protocol/read_chunks.cpp',
  'protocol/requester.cpp',
  'protocol/resources.cpp',
  'protocol/responder.cpp',
  'protocol/route.cpp',
  'protocol/watchdog.cpp',
  'protocol/write_chunks.cpp',
  'transport/accepted_connection.cpp',
  'transport/balancer.cpp',
  'transport/client_transport.cpp',
  'transport/identities.cpp',
  'transport/managed_connection.cpp',
  'transport/path.cpp',
  'transport/path_set.cpp',
  'transport/route.cpp',
  'transport/server_transport.cpp',
  'transport/transport.cpp',
  'wire/header.cpp',
  'wire/private_data.cpp',
  'wire/rpc.cpp',
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: one_unit,
)
# For tests, which look inside.
core = declare_dependency(link_with: core_library, dependencies: core_dependencies)

rpcrdma_library = shared_library(
  'rpcrdma',
  link_whole: core_library,
  dependencies: core_dependencies,
  # The thread that looks up a name may outlive dlclose().
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'rpcrdma.map'],
  link_depends: 'rpcrdma.map',
  version: '1.0.0',
  install: true,
)
rpcrdma = declare_dependency(
  link_with: rpcrdma_library,
  include_directories: public_headers,
  dependencies: [boost, threads],
)
meson.override_dependency('rpcrdma', rpcrdma)
pkgconfig.generate(
  name: 'rpcrdma',
  description: 'RPC-over-RDMA for userspace',
  libraries: ['-L${libdir}', '-lrpcrdma'],
)

if xxhash.found()
  subdir('relay')
endif
