# rdma_rpcping needs Boost 1.81, and RHEL 9 has 1.75.
%if 0%{?rhel} == 9
%bcond_with asio
%else
%bcond_without asio
%endif
# RHEL has libntirpc only from the repository that its Ganesha comes from.
%bcond_without ganesha

# The modules are not for linking.
%global __provides_exclude_from ^%{_libdir}/rpcrdma/

Name:           rpcrdma
Version:        0.1.0
Release:        1%{?dist}
Summary:        RPC-over-RDMA for userspace
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz

BuildRequires:  boost-devel >= 1.74
BuildRequires:  gcc-c++ >= 11
BuildRequires:  meson >= 0.61
BuildRequires:  pkgconfig(CLI11)
BuildRequires:  pkgconfig(fmt) >= 8
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  pkgconfig(libisal)
BuildRequires:  pkgconfig(libnl-3.0)
BuildRequires:  pkgconfig(librdmacm)
BuildRequires:  pkgconfig(libsystemd)
BuildRequires:  pkgconfig(libtirpc)
BuildRequires:  pkgconfig(libxxhash)
BuildRequires:  pkgconfig(nlohmann_json)
BuildRequires:  scdoc
BuildRequires:  systemd-rpm-macros
BuildRequires:  systemtap-sdt-devel
%if %{with ganesha}
BuildRequires:  pkgconfig(libntirpc)
%endif

%description
The RDMA transport of ONC RPC and NFS (RFC 8166), client and server. It runs
on RDMA devices and, with a built-in iWARP fabric, on any machine with TCP.

%package tirpc
Summary:        RPC-over-RDMA for programs that use libtirpc
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description tirpc
Client and server handles that give an unpatched libtirpc an RDMA transport.

%package devel
Summary:        Development files for rpcrdma
Requires:       %{name}%{?_isa} = %{version}-%{release}
Requires:       %{name}-tirpc%{?_isa} = %{version}-%{release}
Requires:       pkgconfig(libtirpc)
Recommends:     boost-devel >= 1.81

%description devel
Headers, pkg-config and CMake files for the libtirpc handles, the table of C
functions and the C++ API. Only the last needs Boost.

%package tools
Summary:        Tools and manual of rpcrdma
Requires:       %{name}%{?_isa} = %{version}-%{release}

%description tools
Programs that test RPC over RDMA, give a server on TCP an RDMA front, move an
unmodified libtirpc program to RDMA, and show a running process's connections.
The gateway's service is neither enabled nor started.

%if %{with ganesha}
%package ganesha
Summary:        RPC-over-RDMA for nfs-ganesha
Requires:       %{name}%{?_isa} = %{version}-%{release}
# The module uses libntirpc's structures, but is not linked with it.
Requires:       libntirpc%{?_isa} = %(pkg-config --modversion libntirpc 2>/dev/null || echo 0)
Enhances:       nfs-ganesha

%description ganesha
A module that gives an unmodified ganesha.nfsd an RDMA listener. It is loaded
only once its systemd drop-in has been linked into place.
%endif

%prep
%autosetup

%build
%set_build_flags
meson setup build --buildtype=plain --wrap-mode=nodownload \
  --prefix=%{_prefix} --libdir=%{_libdir} -Dauto_features=enabled -Dexamples=disabled \
  %{!?with_asio:-Dasio=disabled} %{!?with_ganesha:-Dganesha=disabled}
ninja -C build %{?_smp_mflags}

%install
meson install -C build --no-rebuild --destdir %{buildroot}

# Opening a port is the administrator's decision, so nothing enables or starts the gateway.
%preun tools
%{?systemd_preun:%systemd_preun rpcrdma-gateway.service}

%postun tools
%{?systemd_postun_with_restart:%systemd_postun_with_restart rpcrdma-gateway.service}

%files
%license LICENSE
%{_libdir}/librpcrdma.so.1*
%dir %{_libdir}/rpcrdma

%files tirpc
%{_libdir}/librpcrdma-tirpc.so.1*

%files devel
%{_includedir}/rpcrdma
%{_libdir}/librpcrdma*.so
%{_libdir}/pkgconfig/rpcrdma*.pc
%{_datadir}/cmake/rpcrdma
%{_mandir}/man3/*

%files tools
%doc docs/*.md docs/examples
%{_bindir}/*
%{_libdir}/rpcrdma/preload.so
%{_prefix}/lib/systemd/system/rpcrdma-gateway.service
%{_datadir}/bash-completion/completions/*
%{_mandir}/man1/*
%{_mandir}/man7/*

%if %{with ganesha}
%files ganesha
%doc docs/ganesha.md
%{_libdir}/rpcrdma/ganesha.so
%{_datadir}/rpcrdma
%endif
