/* From version 6 on, libntirpc's headers include the config.h of its own build, which it does not
   install. Of what that defines, only USE_RPC_RDMA concerns the module: see layout.h. */
