#!/usr/bin/env bash
# Runs the sandbox's tests on Debian's own kernel, in a virtual machine with no network device. Its arguments go to vitest.
# The machine has this one's programs and the checkout, read-only. PCX_TEST_KERNEL names another package of a kernel.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$(pwd -P)

if [ "$(uname -m)" != x86_64 ] || ! command -v qemu-system-x86_64 >/dev/null; then
  echo "This needs Debian on x64, and QEMU: apt-get install qemu-system-x86" >&2
  exit 1
fi

# In the order in which they load. A kernel may have some built in.
MODULES=(virtio_ring virtio virtio_pci_legacy_dev virtio_pci_modern_dev virtio_pci netfs fscache 9pnet 9pnet_virtio 9p overlay)
package=$(apt-cache depends "${PCX_TEST_KERNEL:-linux-image-amd64}" | grep -oP 'Depends: \Klinux-image-.*')
kernel=$checkout/.tools/$package
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [ ! -d "$kernel" ]; then
  echo "Unpacking $package into .tools/" >&2
  mkdir -p "$work/kernel/modules" .tools
  (cd "$work" && apt-get download -qq "$package" busybox-static 2>/dev/null && for deb in *.deb; do dpkg -x "$deb" unpacked; done)
  cp "$work"/unpacked/boot/vmlinuz-* "$work/kernel/vmlinuz"
  find "$work/unpacked" -name busybox -type f -path '*/bin/*' -exec cp {} "$work/kernel" ';'
  for index in "${!MODULES[@]}"; do
    for file in $(find "$work/unpacked" -name "${MODULES[index]}.ko*"); do
      xz --decompress --force --stdout "$file" >"$work/kernel/modules/$((10 + index)).ko"
    done
  done
  mv "$work/kernel" "$kernel"
fi

node=$(node --print process.execPath)
shares=(/usr /etc/alternatives /etc/ssl/certs "$checkout" "$(realpath .tools)" "${node%/*/*}")
mkdir "$work/initrd"
cp -r "$kernel/busybox" "$kernel/modules" testkit/kernel/init /etc/ld.so.cache "$work/initrd"
devices=()
for share in "${shares[@]}"; do
  [[ $share != "$checkout"/* ]] && ! grep -qsxF "$share" "$work/initrd/shares" || continue
  echo "$share" >>"$work/initrd/shares"
  devices+=(-virtfs "local,path=$share,mount_tag=share$(wc -l <"$work/initrd/shares"),security_model=none,readonly=on,multidevs=remap")
done
{
  printf 'cd %q && export PATH=%q\n' "$checkout" "$(dirname "$node"):/usr/bin:/usr/sbin"
  printf '%q ' node node_modules/vitest/vitest.mjs run --mode kernel --maxWorkers=1 "$@"
} >"$work/initrd/command"
(cd "$work/initrd" && find . | ./busybox cpio -o -H newc 2>/dev/null) >"$work/initrd.cpio"

# With -icount the guest's clock counts instructions, so no deadline is missed because the emulation is slow.
timeout --foreground 2h qemu-system-x86_64 -nodefaults -nic none -display none -serial stdio -no-reboot \
  -accel tcg,tb-size=1024 -icount shift=0 -cpu Nehalem -smp 1 -m 4G "${devices[@]}" \
  -kernel "$kernel/vmlinuz" -initrd "$work/initrd.cpio" -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' \
  </dev/null | tee "$work/console"
grep -q '^The tests passed on Linux' "$work/console"
