# With "built_in", the files come from that checkout. Without, they are built from the source archive.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# The rpm of older systems reads this.
%global _binary_payload w9.gzdio

Name: oom-detect
Version: @VERSION@
Release: 1.slurm@RELEASE@
Summary: @SUMMARY@
License: MIT OR Apache-2.0
# SchedMD's packages and OpenHPC's have different names.
Requires: ((slurm >= @RELEASE@ with slurm < @AFTER@) or (slurm-ohpc >= @RELEASE@ with slurm-ohpc < @AFTER@))
%if %{undefined built_in}
Source: oom-detect-@VERSION@.tar.gz
BuildRequires: cargo >= @RUST@, gcc
%endif

%description
@DESCRIPTION@

%if %{undefined built_in}
%prep
%setup -q

%build
SLURM_VERSION=@RELEASE@ packaging/build
%endif

%install
%{?built_in:cd '%{built_in}'}
export PREFIX=/usr SYSCONFDIR=/etc DESTDIR=%{buildroot} FALLBACK_PLUGIN_DIR=/usr/lib64/slurm
# Debian's folder for plugins is no guide to an RPM system's.
if [ -e /etc/debian_version ]; then export SLURM_PLUGIN_DIR=${SLURM_PLUGIN_DIR:-/usr/lib64/slurm}; fi
packaging/files install
gzip -9n "$DESTDIR"/usr/share/man/*/*
# rpmbuild finds a library's requirements only if it is executable.
find "$DESTDIR" -name oom-detect.so -exec chmod 755 {} +
find "$DESTDIR" -type f -printf '/%%P\n' | sed 's|^/etc/|%%config(noreplace) &|' >%{_builddir}/files

%preun
@BEFORE_REMOVAL@

%files -f %{_builddir}/files
%dir /usr/libexec/oom-detect
%dir /usr/share/oom-detect
%dir /usr/share/doc/oom-detect
