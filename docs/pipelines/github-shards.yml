# Unit specs on four machines, then integration specs on two, then one report.
# Replace OWNER/mdtest@REF with where you keep mdtest.
name: mdtest

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  unit:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: mdtest
        uses: OWNER/mdtest@REF
        with:
          args: --category unit --shard ${{ matrix.shard }}/${{ strategy.job-total }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always() && steps.mdtest.outputs.run-dir != ''
        with:
          name: shard-unit-${{ matrix.shard }}
          path: ${{ steps.mdtest.outputs.run-dir }}
          overwrite: true # a job that is run again replaces its shard

  integration:
    needs: unit # the gate
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: mdtest
        uses: OWNER/mdtest@REF
        with:
          args: --category integration --shard ${{ matrix.shard }}/${{ strategy.job-total }}
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: always() && steps.mdtest.outputs.run-dir != ''
        with:
          name: shard-integration-${{ matrix.shard }}
          path: ${{ steps.mdtest.outputs.run-dir }}
          overwrite: true # a job that is run again replaces its shard

  report:
    needs: [unit, integration]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
      - id: mdtest
        uses: OWNER/mdtest@REF
        with:
          merge: shards
          comment-token: ${{ github.token }}
      - uses: actions/upload-artifact@v4
        if: always() && steps.mdtest.outputs.run-dir != ''
        with:
          name: mdtest
          path: ${{ steps.mdtest.outputs.run-dir }}
          overwrite: true
      # A stage that left no shard at all is invisible to the merge.
      - if: needs.unit.result != 'success' || needs.integration.result != 'success'
        run: exit 1
