# Publishes the image and the chart as this repository's packages. CONTRIBUTING.md has the steps of a release.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    # Naming it turns on pipefail.
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check the tag against the sources
        id: names
        run: |
          : "${REGISTRY:?set this repository variable to the host name of the GitHub Container registry}"
          version=${GITHUB_REF_NAME#v}
          has() { grep --quiet --line-regexp --fixed-strings "$2" "$1" || { echo "::error::$1 lacks the line: $2"; exit 1; }; }
          has Cargo.toml "version = \"$version\""
          has charts/gpuquota/Chart.yaml "version: $version"
          has charts/gpuquota/Chart.yaml "appVersion: $version"
          has CHANGELOG.md "## $version"
          printf '%s\n' "version=$version" "image=$REGISTRY/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  test:
    needs: names
    uses: ./.github/workflows/ci.yaml

  # Each on its own processor, since the Dockerfile does not cross-compile.
  image:
    needs: [names, test]
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    env:
      NAME: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" --tag "$NAME" .
      - name: Push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$NAME"

  publish:
    needs: [names, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Package the chart with this image as its default
        run: |
          tools/install helm
          sed -i "s|^  repository: gpuquota\$|  repository: $IMAGE|" charts/gpuquota/values.yaml
          target/tools/bin/helm package charts/gpuquota
          target/tools/bin/helm template gpuquota "gpuquota-$VERSION.tgz" | grep --fixed-strings "\"$IMAGE:$VERSION\""
      - name: Join the two images, and push the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION"-{amd64,arm64}
          target/tools/bin/helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          target/tools/bin/helm push "gpuquota-$VERSION.tgz" "oci://$IMAGE/charts"
