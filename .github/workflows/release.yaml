name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  binary:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-14, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - if: runner.os != 'Linux'
        run: cargo build --locked --release --package berth
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - if: runner.os == 'Linux'
        name: Build the static binary, and run the image
        run: |
          sudo apt-get update && sudo apt-get install -y umoci bubblewrap valgrind lld
          packaging/static
          BERTH_STATIC_BINARY=$PWD/target/release/berth cargo test --locked --workspace --test scenarios image:: -- --ignored
      - run: tar -czf berth-${{ matrix.platform }}.tar.gz LICENSE -C target/release berth
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: berth-*.tar.gz

  publish:
    needs: binary
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Image
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          sudo apt-get update && sudo apt-get install -y umoci skopeo
          for architecture in amd64 arm64; do
            tar -xzf "dist/berth-linux-$architecture.tar.gz" berth
            packaging/image berth "$architecture" "image-$architecture"
            skopeo copy "oci:image-$architecture:berth" "docker://$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Manifests and chart
        run: |
          tar -xzf dist/berth-linux-amd64.tar.gz berth
          ./berth manifests --image "$IMAGE" >dist/manifests.yaml
          ./berth manifests --chart chart
          sed -i "s|^image: .*|image: $IMAGE|" chart/values.yaml
          helm package chart --destination dist
      - name: Krew manifest
        run: .github/krew "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" dist >dist/berth.yaml
      - run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
